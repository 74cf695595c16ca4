"""Job runners side by side, each driven through one small adapter."""
