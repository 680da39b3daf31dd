// The panes. A window requests a frame when `version` or its own size changes, and requests the
// next only after drawing it. vtk.js fetches a scene's arrays asynchronously, so of two concurrent
// loads the older could finish last and overwrite the newer.
window.supermesh = {
  install(app) {
    const { inject, nextTick, onBeforeUnmount, onMounted, ref, shallowRef, watch } = window.Vue;
    const CLICK_TOLERANCE = 4; // pixels

    // Returns the event's position relative to the pane's centre, in units of the pane's height.
    function getScreenPoint(event) {
      const { left, top, width, height } = event.currentTarget.getBoundingClientRect();
      return [(event.clientX - left - width / 2) / height, 0.5 - (event.clientY - top) / height];
    }

    function createPointerHandlers(callServer) {
      let lastPoint = null;
      let isDragging = false;
      return {
        pointerdown(event) {
          event.currentTarget.setPointerCapture(event.pointerId);
          lastPoint = getScreenPoint(event);
          isDragging = false;
        },
        pointermove(event) {
          if (!lastPoint || !event.buttons) return;
          const point = getScreenPoint(event);
          const [x, y] = [point[0] - lastPoint[0], point[1] - lastPoint[1]];
          isDragging ||= Math.hypot(x, y) * event.currentTarget.offsetHeight > CLICK_TOLERANCE;
          if (!isDragging) return;
          lastPoint = point;
          callServer("drag_view", x, y, event.buttons > 1 || event.shiftKey);
        },
        pointerup(event) {
          if (lastPoint && !isDragging) callServer("place_marker", ...getScreenPoint(event));
          lastPoint = null;
        },
        wheel(event) {
          event.preventDefault();
          const factor = Math.exp(-Math.max(-1, Math.min(1, event.deltaY / 500)));
          callServer("zoom_view", factor, ...getScreenPoint(event));
        },
      };
    }

    app.component("supermesh-viewport", {
      props: ["version", "sceneVersion"],
      setup(props) {
        const trame = inject("trame");
        const [root, canvas, localView] = [ref(), ref(), ref()];
        const frame = shallowRef({ sceneKey: "", columnCount: 2, titles: [], markers: [] });
        const scene = shallowRef(null);
        const isBusy = ref(false);
        let isOutdated = false;
        let resolveSceneLoad;

        // Each window has its own camera on the server.
        const windowId = Math.random().toString(36);
        const callServer = (name, ...values) => trame.trigger(name, [windowId, ...values]);

        async function drawImage(bytes) {
          const bitmap = await createImageBitmap(new Blob([bytes]));
          Object.assign(canvas.value, { width: bitmap.width, height: bitmap.height });
          canvas.value.getContext("2d").drawImage(bitmap, 0, 0);
          bitmap.close();
        }

        function loadScene(state) {
          return new Promise((resolve) => {
            resolveSceneLoad = resolve;
            // After it is mounted, the view loads a state only if it has been told to expect one.
            localView.value?.setSynchronizedViewId(state.id);
            scene.value = state;
          });
        }

        async function requestFrame() {
          isOutdated = true;
          if (isBusy.value) return;
          isBusy.value = true;
          try {
            while (isOutdated && root.value) {
              isOutdated = false;
              const { clientWidth, clientHeight } = root.value;
              const size = [clientWidth, clientHeight].map((n) => Math.round(n * devicePixelRatio));
              const reply = await callServer("build_frame", ...size, frame.value.sceneKey);
              if (reply.image) await drawImage(reply.image);
              if (reply.scene) await loadScene(reply.scene);
              localView.value?.setCamera(reply.camera);
              frame.value = reply;
              await nextTick();
            }
          } finally {
            isBusy.value = false;
          }
        }

        const resizeObserver = new ResizeObserver(requestFrame);
        onMounted(() => resizeObserver.observe(root.value));
        onBeforeUnmount(() => resizeObserver.disconnect());
        watch(() => props.version, requestFrame);

        return {
          root, canvas, localView, frame, scene, isBusy, callServer,
          pointerHandlers: createPointerHandlers(callServer),
          finishSceneLoad: () => resolveSceneLoad(),
        };
      },
      template: `
        <div ref="root" class="viewport" :data-busy="isBusy"
             :class="{outdated: frame.sceneVersion != sceneVersion}">
          <vtk-local-view v-if="scene" ref="localView" :viewState="scene"
                          @afterSceneLoaded="finishSceneLoad"/>
          <canvas v-else ref="canvas" class="server-image"></canvas>
          <div class="panes" :style="{gridTemplateColumns: 'repeat(' + frame.columnCount + ', 1fr)'}"
               @contextmenu.prevent>
            <div v-for="title in frame.titles" class="pane" v-on="pointerHandlers">
              <svg viewBox="-50 -0.5 100 1" preserveAspectRatio="xMidYMid slice">
                <g transform="scale(1, -1)">
                  <polyline :points="frame.markers.join(' ')"/>
                  <template v-for="marker in frame.markers">
                    <path v-for="name in ['outline', 'marker']" :class="name"
                          :d="'M' + marker + 'h0'"/>
                  </template>
                </g>
              </svg>
              <span>{{ title }}</span>
            </div>
          </div>
        </div>`,
    });
  },
};
