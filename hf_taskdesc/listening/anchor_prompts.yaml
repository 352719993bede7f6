# The instructions under which `anchor_weight` holds a model to its base. They are model-written.
# None may ask what `questions.yaml` asks, or the listening check would test what training has taught.
summary: Summarise this briefly.
formal: Rewrite this more formally.
quiz: Turn this into a quiz question.
topic: What is this about?
continue: Continue this text.
child: Explain this to a child.
title: Suggest a title for this.
haiku: Compose a haiku about this.
nouns: List the nouns in this.
spelling: Fix any spelling mistakes.
polite: Respond to this politely.
joke: Use this in a joke.
paraphrase: Paraphrase this.
speaker: Who might say this?
story: Tell a short story inspired by this.
define: Define the hardest term here.
keywords: Extract the keywords.
pirate: Say this like a pirate.
tweet: Make a tweet out of this.
grammar: Is the grammar correct? Explain why.
fact: Share a related fact.
picture: Describe a picture to go with this.
shorter: Shorten this.
advice: Offer some advice about this.
hashtags: Suggest hashtags.
riddle: Invent a riddle from this.
disagree: Argue against this.
example: Illustrate this with an example.
slogan: Create an advertising slogan from this.
source: Where might this have appeared?
dialogue: Imagine two friends discussing this.
search: What should I search for to learn more?
headline: Rephrase this as a news headline.
critic: Criticise the style.
verbs: Which verbs occur here, if any?
song: Recommend a song that fits this.
unclear: What is unclear about this?
emoji: Express this in emojis.
subject: Which school subject does this belong to?
steps: Analyse this step by step.
