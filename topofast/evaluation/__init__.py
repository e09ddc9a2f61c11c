"""How good a model is: test cases, their scores, and tables shaped like the paper's."""
