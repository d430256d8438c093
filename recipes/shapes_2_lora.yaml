# Name the class of a shape, stage 2 of 2: LoRA learns to answer.
# Run shapes_1_align first. Its encoder stays frozen, and the test split is scored.
#   mmdata train recipes/shapes_2_lora.yaml dataset.source=FOLDER
# The model, mesh_tokens and the encoder's sizes and mirror must be those of stage 1.
model: HuggingFaceTB/SmolLM2-135M-Instruct
init_from: runs/shapes_1_align
transform: {mesh_tokens: 4}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/shapes
  split: train
  templates: {input: "What is this?", output: "{label}"}
  new_system_prompt: ""
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - {_component_: mmdata.transforms.SamplePoints, n: 4096, seed: 0, surface: true, repeat: false}
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 1024}
      # Wider than in stage 1, so that the encoder is at times unsure, as it is of new shapes.
      - {_component_: mmdata.transforms.RandomScale, low: 0.7, high: 1.4, per_axis: true}
eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: ${dataset.source}
  split: test
  templates: ${dataset.templates}
  new_system_prompt: ${dataset.new_system_prompt}
  mesh_transform: ${dataset.mesh_transform}
max_new_tokens: 16
eval_loss: false  # It would double the time of scoring.

store: stores/shapes_2_lora
mesh_encoder: {_component_: mmdata.PatchEncoder, mirror: x, n_layouts: 6}
freeze: [mesh_encoder, mesh_projector]
# Copying from the mesh's tokens takes only attention.
lora: {r: 16, lora_alpha: 32, target_modules: [q_proj, k_proj, v_proj, o_proj]}

training:
  output_dir: runs/shapes_2_lora
  max_steps: 350
  per_device_train_batch_size: 8
  per_device_eval_batch_size: 64
  learning_rate: 7.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  eval_on_start: false
  save_steps: 100
  save_total_limit: 1
  resume_from_checkpoint: true
