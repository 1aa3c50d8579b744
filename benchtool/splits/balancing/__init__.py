"""Select the test items among which no known cue predicts the label, and certify the selection."""
