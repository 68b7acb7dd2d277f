"""Small tools that know nothing of vLLM."""
