"""Which hardware to buy, and how much a better policy would spare."""
