careful: Take care.
