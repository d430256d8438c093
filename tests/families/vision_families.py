"""For each family of vision models, a processor and a tiny random model that are built from config."""

import torch
import transformers as hf
from tokenizers.processors import TemplateProcessing

from tests.transforms.tokens.chats import STOCK_TEMPLATES, tokenizer_for

# Like LLaVA 1.5's, it writes no BOS and nothing that ends a turn.
OPEN_ENDED_TEMPLATE = (
    "{% for m in messages %}{{ m.role | upper }}: "
    "{% for p in m.content if p.type == 'image' %}{{ '<image>\n' }}{% endfor %}"
    "{% for p in m.content if p.type == 'text' %}{{ p.text }} {% endfor %}"
    "{% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
)
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
_TOWER = {**_SIZES, "image_size": 16, "patch_size": 4}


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


def _qwen(prefix, template_name, vision, **text):
    template = STOCK_TEMPLATES[template_name]
    tokenizer = tokenizer_for(template, bos_token=None, unk_token=None, pad_token="<|endoftext|>")
    images = hf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 64, "longest_edge": 1024})
    videos = hf.Qwen3VLVideoProcessor() if prefix == "Qwen3VL" else hf.Qwen2VLVideoProcessor()
    processor = getattr(hf, f"{prefix}Processor")(images, tokenizer, videos, chat_template=template)
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [4, 2, 2]}
    tokens = {"image": "image_pad", "video": "video_pad"} | {n: n for n in ("vision_start", "vision_end")}
    config = getattr(hf, f"{prefix}Config")(
        vision_config={"depth": 2, "hidden_size": 32, "num_heads": 2, "patch_size": 4, **vision},
        text_config=_text_config(tokenizer, rope_parameters=rope, **text),
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{t}|>") for name, t in tokens.items()},
    )
    return processor, config


def _gemma3():
    template = STOCK_TEMPLATES["gemma3"]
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
        text_config=_text_config(tokenizer, head_dim=16, sliding_window=8),
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )
    return processor, config


def _idefics3(prefix, template_name):
    template = STOCK_TEMPLATES[template_name]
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
BUILDERS = {
    "idefics3": lambda: _idefics3("Idefics3", "idefics3"),
    "smolvlm": lambda: _idefics3("SmolVLM", "smolvlm"),
    "llava": lambda: _llava("Llava", hf.CLIPImageProcessor, OPEN_ENDED_TEMPLATE),
    "llava_next": lambda: _llava(
        "LlavaNext", hf.LlavaNextImageProcessor, STOCK_TEMPLATES["llava_next"], image_grid_pinpoints=_GRID
    ),
    "qwen2_vl": lambda: _qwen("Qwen2VL", "qwen2_5_vl", {"embed_dim": 32}),
    "qwen2_5_vl": lambda: _qwen(
        "Qwen2_5_VL", "qwen2_5_vl", {**_QWEN_TOWER, "window_size": 16, "fullatt_block_indexes": [1]}
    ),
    "qwen3_vl": lambda: _qwen(
        "Qwen3VL",
        "qwen3_vl",
        {**_QWEN_TOWER, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]},
        head_dim=16,
    ),
    "gemma3": _gemma3,
}


def build(family):
    processor, config = BUILDERS[family]()
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    # Some projectors start at or near zero, which would hide images that went to the wrong row.
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and ("projector" in name or "merger" in name or "connector" in name):
            torch.nn.init.normal_(weight, std=0.5)
    return processor, model
