"""Algorithms that minimize an Objective. `dispatch.solve_objective` selects among them."""
