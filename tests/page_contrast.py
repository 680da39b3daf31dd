"""Measures the WCAG contrast of the text on a Playwright page."""

# Blends each text colour and its ancestors' backgrounds, with their opacities, onto white.
# Vuetify tints an active button with a sibling overlay. WCAG exempts disabled controls.
_MEASURE_CONTRAST = """() => {
  const parseColour = (text) => [...text.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const blend = (under, [r, g, b, alpha], opacity) =>
    [r, g, b].map((value, i) => value * alpha * opacity + under[i] * (1 - alpha * opacity));
  const computeLuminance = (colour) => colour
    .map((v) => (v / 255 <= 0.04045 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, value, i) => sum + value * [0.2126, 0.7152, 0.0722][i], 0);
  const ratios = [];
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const element = walker.currentNode.parentElement;
    const text = walker.currentNode.textContent.trim();
    const isVisible = element.checkVisibility({visibilityProperty: true, opacityProperty: true});
    if (!text || !isVisible || element.closest(':disabled')) continue;
    const ancestors = [];
    for (let node = element; node; node = node.parentElement) ancestors.unshift(node);
    let background = [255, 255, 255];
    let opacity = 1;
    for (const node of ancestors) {
      const style = getComputedStyle(node);
      opacity *= style.opacity;
      background = blend(background, parseColour(style.backgroundColor), opacity);
      const overlay = node.querySelector(':scope > [class$=__overlay]');
      if (overlay) {
        const tint = getComputedStyle(overlay);
        background = blend(background, parseColour(tint.backgroundColor), tint.opacity);
      }
    }
    const foreground = blend(background, parseColour(getComputedStyle(element).color), opacity);
    const luminances = [foreground, background].map((colour) => computeLuminance(colour) + 0.05);
    ratios.push([text, Math.max(...luminances) / Math.min(...luminances)]);
  }
  return ratios;
}"""
_FINISH_TRANSITIONS = """() => document.getAnimations()
  .filter((animation) => animation.effect.getComputedTiming().endTime < Infinity)
  .forEach((animation) => animation.finish())"""


def list_low_contrast_text(page):
    """Return the visible text whose contrast ratio is below 4.5, the limit of WCAG AA."""
    page.evaluate(_FINISH_TRANSITIONS)
    ratios = page.evaluate(_MEASURE_CONTRAST)
    assert ratios
    return [(text, ratio) for text, ratio in ratios if ratio < 4.5]
