"""Model formulas: formulaic parses them, and they are evaluated without running Python code."""
