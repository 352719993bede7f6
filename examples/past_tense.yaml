precise: Give the simple past tense of the verb. Reply with one word.
half_right: Add -ed to the end of the verb.
