"""What users do with a study folder."""
