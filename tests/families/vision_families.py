"""For each family of vision models, a processor and a tiny random model that are built from config."""

import torch
import transformers as hf
import yaml
from tokenizers.processors import TemplateProcessing

from tests.byte_tokenizer import tokenizer_for
from tests.samples import COLUMN_MAP

# Like LLaVA 1.5's, it writes no BOS and nothing that ends a turn.
OPEN_ENDED_TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: "
    "{% for p in m.content if p.type == 'image' %}{{ '<image>\n' }}{% endfor %}"
    "{% for p in m.content if p.type == 'text' %}{{ p.text }} {% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
# Like InternVL's and LLaVA-OneVision's, it is ChatML with an image on a line of its own.
_CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% for p in m.content %}"
    "{{ 'IMAGE\n' if p.type == 'image' else p.text }}{% endfor %}{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
_TOWER = {**_SIZES, "image_size": 16, "patch_size": 4}


def _template(name, image, stock):
    """The published template, or ChatML with this text for an image where TRL may be missing."""
    if not stock:
        return _CHATML.replace("IMAGE", image)
    from tests.transforms.tokens.chats import STOCK_TEMPLATES

    return STOCK_TEMPLATES[name]


def _text_config(tokenizer, **more):
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "initializer_range": 0.2}
    return _SIZES | sizes | ids | more


def _adding_bos(tokenizer):
    bos = [("<s>", tokenizer.bos_token_id)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=bos)
    return tokenizer


def _llava(prefix, image_processor_class, template, **grid):
    tokenizer = _adding_bos(tokenizer_for(template, "<image>", pad_token="<pad>"))
    images = image_processor_class(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16}, **grid)
    processor = getattr(hf, f"{prefix}Processor")(
        images,
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    )
    config = getattr(hf, f"{prefix}Config")(
        vision_config=hf.CLIPVisionConfig(**_TOWER),
        text_config=hf.LlamaConfig(**_text_config(tokenizer)),
        image_token_index=processor.image_token_id,
        **grid,
    )
    return processor, config


def _qwen(stock, prefix, template_name, vision, config_prefix=None, **text):
    template = _template(template_name, "<|vision_start|><|image_pad|><|vision_end|>", stock)
    tokenizer = tokenizer_for(
        template, "<|video_pad|>", bos_token=None, unk_token=None, pad_token="<|endoftext|>"
    )
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024})
    videos = hf.Qwen3VLVideoProcessor() if prefix == "Qwen3VL" else hf.Qwen2VLVideoProcessor()
    processor = getattr(hf, f"{prefix}Processor")(images, tokenizer, videos, chat_template=template)
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 2, 2]}
    tokens = {"image": "image_pad", "video": "video_pad"} | {n: n for n in ("vision_start", "vision_end")}
    rope = text.pop("rope_parameters", rope)
    config = getattr(hf, f"{config_prefix or prefix}Config")(
        vision_config={"depth": 2, "hidden_size": 32, "num_heads": 2, "patch_size": 4, **vision},
        text_config=_text_config(tokenizer, rope_parameters=rope, **text),
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{t}|>") for name, t in tokens.items()},
    )
    return processor, config


def _qwen3_5(stock, config_prefix, **text):
    return _qwen(
        stock,
        "Qwen3VL",
        "qwen3_5_nothink",
        {**_QWEN_TOWER, "num_position_embeddings": 16},
        config_prefix,
        head_dim=16,
        layer_types=["linear_attention", "full_attention"],
        rope_parameters={"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
        **{f"linear_num_{name}_heads": 2 for name in ("key", "value")},
        **{f"linear_{name}_head_dim": 8 for name in ("key", "value")},
        **text,
    )


def _gemma3(stock):
    template = _template("gemma3", "<start_of_image>", stock)
    names = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = _adding_bos(tokenizer_for(template, pad_token="<pad>", extra_special_tokens=names))
    # In Gemma's vocabulary, the newlines between two images are one token.
    tokenizer.add_tokens(["\n\n\n\n"])
    images = hf.Gemma3ImageProcessor(size={"height": 16, "width": 16})
    processor = hf.Gemma3Processor(images, tokenizer, chat_template=template, image_seq_length=4)
    config = hf.Gemma3Config(
        vision_config=_TOWER,
        text_config=_text_config(
            tokenizer, head_dim=16, sliding_window=8, layer_types=["sliding_attention", "full_attention"]
        ),
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )
    return processor, config


def _gemma4(stock):
    template = _template("gemma4", "<|image|>", stock)
    names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    names |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
    tokenizer = tokenizer_for(template, pad_token="<pad>", extra_special_tokens=names)
    images = hf.Gemma4ImageProcessor(patch_size=2, pooling_kernel_size=2, max_soft_tokens=70)
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(), images, tokenizer, hf.Gemma4VideoProcessor(), chat_template=template
    )
    text = {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": len(tokenizer),
        "hidden_size_per_layer_input": 8,
        "use_bidirectional_attention": "vision",
        "final_logit_softcapping": 30.0,
    }
    tower = {"num_key_value_heads": 2, "head_dim": 16, "patch_size": 2, "pooling_kernel_size": 2}
    config = hf.Gemma4Config(
        vision_config=_SIZES | tower | {"position_embedding_size": 160},
        text_config=_text_config(tokenizer, head_dim=16, global_head_dim=16, sliding_window=8, **text),
        **{
            f"{name}_token_id": getattr(processor, f"{name}_token_id") for name in ("image", "video", "audio")
        },
    )
    return processor, config


def _onevision():
    template = _CHATML.replace("IMAGE", "<image>")
    tokenizer = tokenizer_for(template, "<image>", "<video>", bos_token=None, pad_token="<pad>")
    images = hf.LlavaOnevisionImageProcessor(size={"height": 16, "width": 16}, image_grid_pinpoints=_GRID)
    settings = {"num_image_tokens": 16, "vision_feature_select_strategy": "full", "chat_template": template}
    processor = hf.LlavaOnevisionProcessor(images, tokenizer, hf.LlavaOnevisionVideoProcessor(), **settings)
    config = hf.LlavaOnevisionConfig(
        vision_config=hf.SiglipVisionConfig(**_TOWER, vision_use_head=False),
        text_config=hf.Qwen2Config(**_text_config(tokenizer)),
        image_token_index=processor.image_token_id,
        video_token_index=processor.video_token_id,
        image_grid_pinpoints=_GRID,
    )
    return processor, config


def _internvl():
    template = _CHATML.replace("IMAGE", "<IMG_CONTEXT>")
    names = {"start_image_token": "<img>", "end_image_token": "</img>"}
    names |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
    tokenizer = tokenizer_for(template, bos_token=None, pad_token="<pad>", extra_special_tokens=names)
    images = hf.GotOcr2ImageProcessor(size={"height": 16, "width": 16}, max_patches=4)
    processor = hf.InternVLProcessor(
        images, tokenizer, hf.InternVLVideoProcessor(), image_seq_length=4, chat_template=template
    )
    config = hf.InternVLConfig(
        vision_config=_TOWER,
        text_config=hf.Qwen2Config(**_text_config(tokenizer)),
        image_token_id=processor.image_token_id,
        image_seq_length=4,
    )
    return processor, config


def _mistral3(stock):
    template = _template("mistral_medium_3_5", "[IMG]", stock)
    tokenizer = tokenizer_for(template, "[IMG]", "[IMG_BREAK]", "[IMG_END]", pad_token="<pad>")
    images = hf.PixtralImageProcessor(size={"longest_edge": 32}, patch_size={"height": 4, "width": 4})
    processor = hf.PixtralProcessor(images, tokenizer, 4, spatial_merge_size=2, chat_template=template)
    config = hf.Mistral3Config(
        vision_config=hf.PixtralVisionConfig(**_TOWER | {"image_size": 32}),
        text_config=hf.MistralConfig(**_text_config(tokenizer, head_dim=16)),
        image_token_index=processor.image_token_id,
    )
    return processor, config


def _idefics3(stock, prefix, template_name):
    template = _template(template_name, "<image>", stock)
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    special = ["<image>", "<fake_token_around_image>", "<global-img>", *tiles]
    bos = "<|im_start|>" if prefix == "SmolVLM" else "<|begin_of_text|>"
    tokenizer = tokenizer_for(template, *special, bos_token=bos, pad_token="<pad>")
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    videos = {"video_processor": hf.SmolVLMVideoProcessor()} if prefix == "SmolVLM" else {}
    processor = getattr(hf, f"{prefix}Processor")(
        getattr(hf, f"{prefix}ImageProcessor")(**sizes),
        tokenizer,
        image_seq_len=4,
        chat_template=template,
        **videos,
    )
    config = getattr(hf, f"{prefix}Config")(
        vision_config=_TOWER,
        text_config=_text_config(tokenizer, model_type="llama"),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return processor, config


_GRID = [[16, 32], [32, 16], [32, 32]]
_QWEN_TOWER = {"intermediate_size": 48, "out_hidden_size": 32}
_BUILDERS = {
    "idefics3": lambda stock: _idefics3(stock, "Idefics3", "idefics3"),
    "smolvlm": lambda stock: _idefics3(stock, "SmolVLM", "smolvlm"),
    "llava": lambda stock: _llava("Llava", hf.CLIPImageProcessor, OPEN_ENDED_TEMPLATE),
    "llava_next": lambda stock: _llava(
        "LlavaNext",
        hf.LlavaNextImageProcessor,
        _template("llava_next", "<image>", stock),
        image_grid_pinpoints=_GRID,
    ),
    "qwen2_vl": lambda stock: _qwen(stock, "Qwen2VL", "qwen2_5_vl", {"embed_dim": 32}),
    "qwen2_5_vl": lambda stock: _qwen(
        stock, "Qwen2_5_VL", "qwen2_5_vl", {**_QWEN_TOWER, "window_size": 16, "fullatt_block_indexes": [1]}
    ),
    "qwen3_vl": lambda stock: _qwen(
        stock,
        "Qwen3VL",
        "qwen3_vl",
        {**_QWEN_TOWER, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
        head_dim=16,
    ),
    "qwen3_5": lambda stock: _qwen3_5(stock, "Qwen3_5"),
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "internvl": lambda stock: _internvl(),
    "llava_onevision": lambda stock: _onevision(),
    "mistral3": _mistral3,
}


FAMILIES = list(_BUILDERS)
# It stands for the models that mmdata has no table entry for.
UNLISTED = "qwen3_5_moe"
_BUILDERS[UNLISTED] = lambda stock: _qwen3_5(
    stock,
    "Qwen3_5Moe",
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=16,
    shared_expert_intermediate_size=16,
)


def processor_and_config(family, stock=True):
    return _BUILDERS[family](stock)


def build(family, stock=True):
    processor, config = processor_and_config(family, stock)
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    # Some projectors start at or near zero, which would hide images that went to the wrong row.
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and ("projector" in name or "merger" in name or "connector" in name):
            torch.nn.init.normal_(weight, std=0.5)
    return processor, model


def save(family, folder, stock=True):
    for each in build(family, stock):
        each.save_pretrained(folder)
    return folder


def write_config(folder, rows_file):
    dataset = {
        "_component_": "mmdata.multimodal_instruct_dataset",
        "source": str(rows_file),
        "column_map": COLUMN_MAP,
    }
    config = {
        "model": str(folder),
        "transform": {"mesh_tokens": 2},
        "dataset": dataset,
        "eval_dataset": "${dataset}",
        "store": str(rows_file.parent / f"store-{folder.name}"),
        "mesh_encoder": {"fields": ["heat"], "width": 8},
        "max_new_tokens": 2,
        "training": {
            "output_dir": "${config_dir}/run",
            "max_steps": 2,
            "per_device_train_batch_size": 3,
            "eval_on_start": False,
        },
    }
    file = rows_file.parent / f"{folder.name}.yaml"
    file.write_text(yaml.safe_dump(config))
    return file
