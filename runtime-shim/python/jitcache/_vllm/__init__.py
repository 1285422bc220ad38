"""vLLM: its compiled models, and what it learns of a model's class."""
