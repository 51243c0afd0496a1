"""How well and how quickly the planner forecasts."""
