model: HuggingFaceTB/SmolLM2-135M-Instruct
init_from: aligned
transform: {mesh_tokens: 17}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: train.csv
  templates:
    input: "Width, peak position and Mach?"
    output: "{width:.2f}, {peak:.2f}, {mach:.2f}"
    mesh: "plates/{run}.npz"
  mesh_globals: [mach]
  new_system_prompt: ""
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - {_component_: mmdata.transforms.Normalize, record: true}
      - {_component_: mmdata.transforms.SamplePoints, n: 512}
store: store
eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: test.csv
  templates: ${dataset.templates}
  mesh_globals: ${dataset.mesh_globals}
  new_system_prompt: ""
  mesh_transform: ${dataset.mesh_transform}
max_new_tokens: 20
metrics: [{_component_: mmdata.NumericAccuracy, atol: 0.03}]

mesh_encoder:
  _component_: mmdata.PatchEncoder
  fields: [pressure]
  globals: [mach, scale]
  width: 128
  n_patches: 64
freeze: [mesh_encoder, mesh_projector]
lora: {r: 16, lora_alpha: 32}

training:
  output_dir: run
  max_steps: 120
  per_device_train_batch_size: 4
  per_device_eval_batch_size: 50
  learning_rate: 1.0e-3
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  eval_on_start: false
