"""Ask whether a tuned model still listens, and write the prompts on which training holds it to its base."""
