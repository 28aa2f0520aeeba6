"""The form that passes edit, and how final code is lifted into it."""
