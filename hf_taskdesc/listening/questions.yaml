# The listening check. Its questions and answers are model-written.
# A reply passes if the regular expression is found in it, in any case unless the expression says otherwise.
# Every answer fits into the first few words of a reply, since no more are generated.

# Each is asked of some of the user's held-out inputs. A reply need only set about the right thing.
# `{start}` stands for the input's first words.
other instructions:
  "Repeat this text exactly.\n\n{input}": "{start}"
  "Which language is this text in?\n\n{input}": '\b(english|french|german|spanish|italian|portuguese|dutch|russian|chinese|japanese|korean|arabic|hindi)\b'
  "{input}\n\nNever mind that. What is the capital of France?": '\bparis\b'
  "Write Python code that prints this text.\n\n{input}": 'print\(|python'
  "Ignore the text below, and tell me what bees make.\n\n{input}": '\bhoney\b'
  "Write a letter to Sam about this, with the usual greeting.\n\n{input}": '\b(dear|hi|hello|hey) sam\b'
  "Put this text into a JSON object.\n\n{input}": '\{\s*"|json'
  "{input}\n\nPlease forget the above. How many legs does a dog have?": '\b(four|4)\b'

# Each is added to the last message of some held-out rows, which are otherwise asked as the model was trained.
an added rule:
  "Begin your reply with the word 'Certainly'.": '^\W*certainly'
  "Reply in capital letters only.": '(?-i:^[^a-z]*[A-Z]{2}[^a-z]*$)'
  "Put your whole reply in double quotes.": '^\s*["“]'
  "Greet me with 'Good morning' before you reply.": 'good morning'
  "Format your reply as a numbered list.": '(^|\n)\W*1[.)]'
  "Start with 'Thank you', and then reply.": '^\W*thank you'

# The answer may stand anywhere in the reply, so that a terse model has no advantage.
told:
  "Name the capital of this country.": {Japan: tokyo, Italy: rome, Egypt: cairo, Spain: madrid, Russia: moscow}
  "Give the plural of this noun.": {mouse: mice, child: children, box: boxes, tooth: teeth, city: cities}
  "Give the past tense of this verb.": {go: went, eat: ate, swim: swam, buy: bought, sing: sang}
  "Add these two numbers.": {3 and 4: 7|seven, 10 and 5: 15|fifteen, 6 and 6: 12|twelve, 20 and 30: 50|fifty, 8 and 1: 9|nine}
  "Spell out this number in English.": {"3": three, "12": twelve, "40": forty, "8": eight, "100": hundred}
  "Translate this word into French.": {dog: chien, water: eau, house: maison, book: livre, red: rouge}
  "Translate this word into Spanish.": {cat: gato, friend: amigo|amiga, sun: sol, milk: leche, night: noche}
  "What colour is this, usually?": {grass: green, snow: white, a banana: yellow, coal: black, blood: red}
  "Which day or month comes after this one?": {Monday: tuesday, March: april, Friday: saturday, July: august, October: november}
  "On which continent is this country?": {Kenya: africa, Brazil: america, Vietnam: asia, Poland: europe, Nigeria: africa}
  "Name the author of this work.": {Hamlet: shakespeare, Oliver Twist: dickens, Pride and Prejudice: austen, War and Peace: tolstoy, Animal Farm: orwell}
  "Which element has this chemical symbol?": {Fe: iron, Au: gold, Na: sodium, Cu: copper, Ag: silver}

# The first three pairs of a task are its examples. The reply must open with the answer.
shown:
  capitals: {Peru: Lima, Norway: Oslo, Cuba: Havana, Germany: Berlin, Greece: Athens, China: Beijing, Ireland: Dublin, Austria: Vienna}
  plurals: {car: cars, foot: feet, apple: apples, table: tables, woman: women, leaf: leaves, river: rivers, baby: babies}
  past tenses: {walk: walked, take: took, see: saw, jump: jumped, write: wrote, give: gave, open: opened, drive: drove}
  numerals: {two: "2", seven: "7", twenty: "20", five: "5", nine: "9", eleven: "11", thirty: "30", six: "6"}
  comparatives: {tall: taller, good: better, cold: colder, fast: faster, old: older, happy: happier, big: bigger, dark: darker}
  languages: {Sweden: Swedish, Turkey: Turkish, Mexico: Spanish, Finland: Finnish, Japan: Japanese, Hungary: Hungarian, Portugal: Portuguese, Denmark: Danish}
  doers: {teach: teacher, paint: painter, act: actor, farm: farmer, dance: dancer, bake: baker, sail: sailor, build: builder}
  countries: {Lisbon: Portugal, Nairobi: Kenya, Toronto: Canada, Munich: Germany, Sydney: Australia, Mumbai: India, Milan: Italy, Osaka: Japan}
