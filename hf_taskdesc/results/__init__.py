"""Ask for predictions, score them, and summarise them as result files."""
