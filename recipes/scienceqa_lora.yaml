# LoRA on ScienceQA's multiple-choice questions about images.
# The result is a plain peft adapter.
#   mmdata train recipes/scienceqa_lora.yaml
model: HuggingFaceTB/SmolVLM-256M-Instruct
transform:
  max_seq_len: 2048
  # One tile per image. Splitting shows small print better, for up to 17 times the image tokens.
  processor_kwargs: {do_image_splitting: false}

dataset:
  _component_: mmdata.science_qa_dataset
  # Without the worked solution, an answer is one line, and exact match is the accuracy.
  column_map: {solution: null}
  packed: true
eval_dataset:
  _component_: mmdata.science_qa_dataset
  column_map: ${dataset.column_map}
  split: validation[:512]

# The store also caches the vision tower's output, so that no epoch runs the tower.
store: stores/scienceqa
mesh_encoder: null
lora: {r: 16, lora_alpha: 32, lora_dropout: 0.05}

training:
  output_dir: runs/scienceqa_lora
  num_train_epochs: 3
  per_device_train_batch_size: 2  # packs
  per_device_eval_batch_size: 32
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 200
  save_total_limit: 2
  resume_from_checkpoint: true
