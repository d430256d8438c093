model: HuggingFaceTB/SmolLM2-135M-Instruct
objective: align
transform: {mesh_tokens: 17}  # as many as the answer has

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: train.csv
  templates:
    input: "Width, peak position and Mach?"
    output: "{width:.2f}, {peak:.2f}, {mach:.2f}"
    mesh: "plates/{run}.npz"
  mesh_globals: [mach]
  new_system_prompt: ""  # in place of the template's long one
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
metrics: [{_component_: mmdata.NumericAccuracy, atol: 0.03}]
max_new_tokens: 20
eval_loss: false

mesh_encoder:
  _component_: mmdata.PatchEncoder
  fields: [pressure]
  globals: [mach, scale]
  width: 128
  n_patches: 64

training:
  output_dir: aligned
  max_steps: 3000
  per_device_train_batch_size: 32
  per_device_eval_batch_size: 50
  learning_rate: 1.0e-3  # of the second stage's adapter
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  eval_on_start: false
