"""The objective and its solvers. They work on arrays and know nothing of tables."""
