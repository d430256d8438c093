# Name the class of a shape, stage 1 of 2: the mesh encoder learns the names.
# FOLDER holds chair/train/*.off and chair/test/*.off, or train/chair/ and test/chair/, in any mesh format.
#   mmdata train recipes/shapes_1_align.yaml dataset.source=FOLDER
model: HuggingFaceTB/SmolLM2-135M-Instruct
objective: align
transform: {mesh_tokens: 4}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/shapes
  split: train
  templates: {input: "What is this?", output: "{label}"}
  new_system_prompt: ""  # The template's own would double the length of each row.
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      # With a seed, the store keeps only these points. Each epoch draws from them.
      - {_component_: mmdata.transforms.SamplePoints, n: 4096, seed: 0, surface: true, repeat: false}
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 1024}
      - {_component_: mmdata.transforms.RandomScale, low: 0.87, high: 1.15, per_axis: true}
      - {_component_: mmdata.transforms.Jitter, std: 0.005}

store: stores/shapes_1_align
mesh_encoder:
  _component_: mmdata.PatchEncoder
  mirror: x  # Leave it out of both stages if it changes a class, as it turns a left hand into a right one.
  dropout: 0.2
  region_dropout: 0.4
  learning_rate: 3.0e-3

training:
  output_dir: runs/shapes_1_align
  max_steps: 6000  # not epochs, so that a few hundred shapes get as many steps as ten thousand
  per_device_train_batch_size: 32
  weight_decay: 0.1
  label_smoothing_factor: 0.1
  lr_scheduler_type: cosine
  warmup_steps: 0.05
  logging_steps: 100
  save_steps: 1000
  save_total_limit: 1
  resume_from_checkpoint: true
