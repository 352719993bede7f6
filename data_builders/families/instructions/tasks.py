"""List each instruction task's descriptions. They were fixed before any model was run on them, and must not change.

`vague`, `partial` and `wrong` are model-written. `vague` is true of the task and of many others, `partial` of fewer,
and `wrong` describes another task on the same inputs. `full` is by upstream's annotators, and is read from its files.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """A task's descriptions, and its scoring."""

    vague: str
    partial: str
    wrong: str
    annotation: int  # the place of `full` among upstream's instructions for the task
    scoring: str = "normalised"


def _translation(wrong_language: str, family: str, annotation: int) -> Task:
    return Task(
        vague="Translate the word.",
        partial=f"Translate the word to a {family} language.",
        wrong=f"Translate the word to {wrong_language}.",
        annotation=annotation,
    )


# Upstream's `common_concept` and `informal_to_formal` are left out. They have about 15 queries each, and no answer
# to them is simply right or wrong.
TASKS = {
    "active_to_passive": Task(
        vague="Rewrite the sentence.",
        partial="Rewrite the sentence with the same meaning and another grammatical structure.",
        wrong="Change the sentence from a statement to a question.",
        annotation=7,
    ),
    "antonyms": Task(
        vague="Write another word.",
        partial="Write a word whose meaning is related to that of the input word.",
        wrong="Write a word that means the same as the input word.",
        annotation=3,
    ),
    "cause_and_effect": Task(
        vague="Write one of the two sentences.",
        partial="One of the two sentences is the cause of the other. Write one of them.",
        wrong="The input consists of two sentences. One is the cause of the other. Write the effect sentence.",
        annotation=1,
    ),
    "diff": Task(
        vague="Write a number.",
        partial="Write the result of an arithmetic operation on the two numbers.",
        wrong="Write the result of adding the second number to the first number.",
        annotation=3,
    ),
    "first_word_letter": Task(
        vague="Write a part of the input word.",
        partial="Write one particular letter of the input word.",
        wrong="Write the last character of the input word.",
        annotation=7,
    ),
    "larger_animal": Task(
        vague="Write one of the two animals.",
        partial="Compare the two animals by size, and write one of them.",
        wrong="Write the smaller animal of the two.",
        annotation=2,
    ),
    "letters_list": Task(
        vague="Rewrite the input word.",
        partial="Write the letters of the input word in a particular format.",
        wrong="Write the input word, but with its letters in reverse order.",
        annotation=3,
    ),
    "negation": Task(
        vague="Rewrite the sentence.",
        partial="Make a small change to the sentence that changes its meaning.",
        wrong="Write a future-tense version of the given sentence.",
        annotation=2,
    ),
    "num_to_verbal": Task(
        vague="Write the number in another way.",
        partial="Write the number without digits.",
        wrong="Write the number in Roman numerals.",
        annotation=2,
    ),
    "orthography_starts_with": Task(
        vague="Write some of the words from the sentence.",
        partial="Write some of the words from the sentence. The letter in the square brackets decides which.",
        wrong="Write all the words from the sentence that end with the letter in the square brackets.",
        annotation=3,
        scoring="word_set",
    ),
    "rhymes": Task(
        vague="Write another word.",
        partial="Write a word that shares a sound with the input word.",
        wrong="Write a word that means the opposite of the input word.",
        annotation=7,
    ),
    "second_word_letter": Task(
        vague="Write a part of the input word.",
        partial="Write one particular letter of the input word.",
        wrong="Extract the first letter from the input word.",
        annotation=6,
    ),
    "sentence_similarity": Task(
        vague="Compare the two sentences.",
        partial="Compare the two sentences, and rate them on a scale of 0 to 5.",
        wrong="Rate on a scale of 0 to 5 how much the two sentences differ, 0 being not at all and 5 entirely.",
        annotation=3,
    ),
    "sentiment": Task(
        vague="Classify the text.",
        partial="Classify the text by the opinion that it expresses.",
        wrong="Output whether the style of the input sentence is formal or informal.",
        annotation=0,
    ),
    "singular_to_plural": Task(
        vague="Rewrite the input word.",
        partial="Write the input word in another grammatical form.",
        wrong="Write the input word in possessive form.",
        annotation=7,
    ),
    "sum": Task(
        vague="Write a number.",
        partial="Write the result of an arithmetic operation on the two numbers.",
        wrong="Write the product of the two numbers.",
        annotation=2,
    ),
    "synonyms": Task(
        vague="Write another word.",
        partial="Write a word whose meaning is related to that of the input word.",
        wrong="Write an antonym of the input word.",
        annotation=7,
    ),
    "taxonomy_animal": Task(
        vague="Extract some words from the input list.",
        partial="Extract all words of one category from the input list.",
        wrong="Extract everything that is not an animal from the input list.",
        annotation=7,
        scoring="word_set",
    ),
    "translation_en-de": _translation("Dutch", "Germanic", annotation=2),
    "translation_en-es": _translation("Italian", "Romance", annotation=2),
    "translation_en-fr": _translation("Portuguese", "Romance", annotation=1),
    "word_in_context": Task(
        vague="Compare the two sentences.",
        partial='Compare how the two sentences use the word, and write "same" or "not the same".',
        wrong='Write "same" if the two sentences have the same number of words, otherwise write "not the same".',
        annotation=7,
    ),
}
