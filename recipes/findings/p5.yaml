# Questions 3, 5 and 6 on the quickstart's model: task prediction, description dropout, and more or other tasks.
#   taskdesc sweep --config recipes/findings/p5.yaml --output_dir outputs/findings-p5
extends: ../synthetic/p5.yaml
grid:
  - {info_nats: [0, 1.386, 2.773]}
  - {info_nats: 1.386, task_prediction: true}
  - {info_nats: [1.386, 2.773], description_dropout: 0.5}
  - {info_nats: [0, 1.386, 2.773], train_share: 0.75}
  - {info_nats: [0, 1.386], split_by: function}
seeds: [0, 1, 2]
