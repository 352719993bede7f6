task: taskdesc-test-careful
tag: taskdesc-test
dataset_path: parquet
dataset_kwargs:
  data_files:
    test:
    - careful/test-00000.parquet
test_split: test
num_fewshot: 0
doc_to_text: |
  {%- set is_whole_prompt = description_role is defined -%}
  {%- set questions = user_messages if is_whole_prompt else [] -%}
  {%- set earlier = earlier_turns if is_whole_prompt and earlier_turns is defined else [] -%}
  {%- set fixed = fixed_turns if is_whole_prompt and fixed_turns is defined else [] -%}
  {%- set conversation -%}
    {%- for turn in fixed -%}
      {{ turn.input ~ "\nOutput: " ~ turn.output ~ "\n" }}
    {%- endfor -%}
    {%- for example in examples -%}
      {{ questions[loop.index0] if questions else "Input: " ~ example.input }}{{ "\nOutput: " ~ example.output ~ "\n" }}
    {%- endfor -%}
    {%- for turn in earlier -%}
      {{ turn.input ~ "\nOutput: " ~ turn.output ~ "\n" }}
    {%- endfor -%}
    {{ questions[-1] if questions else "Input: " ~ query }}{{ "\nOutput:" }}
  {%- endset -%}
  {%- set first = fixed or ([] if examples else earlier) -%}
  {%- set opening = first[0].input if first else questions[0] if questions else "Input: " -%}
  {%- set is_system = is_whole_prompt and description_role == "system" -%}
  {{ description | trim }}{{ "\n\n" if description | trim and (opening or is_system) else "" }}{{ conversation -}}
output_type: generate_until
doc_to_target: '{{ answers | map("trim") | list }}'
generation_kwargs:
  until:
  - "\nInput:"
  do_sample: false
  max_gen_toks: 20
filter_list:
- name: answer
  filter:
  - function: regex
    regex_pattern: \S.*
  - function: take_first
metric_list:
- metric: exact_match
  aggregation: mean
  higher_is_better: true
metadata:
  version: 1
