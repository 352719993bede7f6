# level: {task: text}. A level with one text gives it to every task.
vague: Do something with the letters of the word.
partial:
  first_letter: Give one letter of the word.
  last_letter: Give one letter of the word.
  reversed: Rearrange the letters of the word.
  without_first: Leave out one letter of the word.
  without_last: Leave out one letter of the word.
full:
  first_letter: Give the first letter of the word.
  last_letter: Give the last letter of the word.
  reversed: Write the word backwards.
  without_first: Leave out the first letter of the word.
  without_last: Leave out the last letter of the word.
