"""The search for an order, steered by the timing model."""
