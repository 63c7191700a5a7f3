"""An op's S3, Hugging Face and Ollama resources, which the worker downloads into its engine's cache."""
