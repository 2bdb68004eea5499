"""Models of timm and transformers on seeded weights, and their embeddings by those libraries alone."""

import json
import string
from pathlib import Path

import numpy as np
from PIL import Image

_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_VISION = _TRANSFORMER | {"image_size": 32, "patch_size": 8}
_SQUARE = {"height": 32, "width": 32}


def _shaken(model):
    """Away from the first values, under which every image has nearly one embedding."""
    import torch

    with torch.no_grad():
        for name, values in model.named_parameters():
            spread = values[0].numel() ** -0.5 if values.ndim > 1 else 0.1
            values.add_(torch.randn_like(values) * spread * ("logit" not in name))
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        if any(isinstance(module, torch.nn.BatchNorm2d) for module in model.modules()):
            model.train()(torch.randn(4, 3, 128, 128))
    return model.eval()


def save_timm(folder, architecture):
    import timm
    import torch

    torch.manual_seed(0)
    timm.models.save_for_hf(_shaken(timm.create_model(architecture)), folder, safe_serialization=True)
    return str(folder)


def _clip_tokenizer():
    import transformers

    letters = [letter + end for letter in string.ascii_lowercase + ",!" for end in ("", "</w>")]
    vocabulary = {token: n for n, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    return transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=24)


def save_transformers(folder, family):
    import torch
    import transformers as t

    torch.manual_seed(0)
    if family == "clip":
        (tokenizer := _clip_tokenizer()).save_pretrained(folder)
        ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
        text = _TRANSFORMER | ends | {"vocab_size": len(tokenizer), "max_position_embeddings": 24}
        model = t.CLIPModel(t.CLIPConfig(text_config=text, vision_config=_VISION, projection_dim=16))
        processor = t.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=_SQUARE)
    elif family == "vit":  # as it is after fine-tuning: with a classifier, and no pooler
        model = t.ViTForImageClassification(t.ViTConfig(**_VISION))
        processor = t.ViTImageProcessor(size=_SQUARE)
    elif family == "dinov2":
        model = t.Dinov2Model(t.Dinov2Config(**_VISION))
        processor = t.BitImageProcessor(size={"shortest_edge": 40}, crop_size=_SQUARE)
    elif family == "convnext":
        model = t.ConvNextModel(t.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1]))
        processor = t.ConvNextImageProcessor(size={"shortest_edge": 384})  # at which it does not crop
    else:  # it takes BGR
        model = t.MobileViTModel(t.MobileViTConfig())
        processor = t.MobileViTImageProcessor(size={"shortest_edge": 288})
    _shaken(model).save_pretrained(folder, max_shard_size="40KB" if family == "vit" else "1GB")
    processor.save_pretrained(folder)
    return str(folder)


def _is_timm(name):
    folder = Path(name)
    return (
        "pretrained_cfg" in json.loads((folder / "config.json").read_text())
        if folder.exists()
        else "timm/" in name
    )


def own_embeddings(source, paths):
    """As the library's documentation has it, with its own preprocessing."""
    import timm
    import torch
    import transformers

    name, images = source.removeprefix("hf://"), [Image.open(path).convert("RGB") for path in paths]
    with torch.inference_mode():
        if _is_timm(name):
            model = timm.create_model(
                f"{'local-dir' if name == source else 'hf-hub'}:{name}", True, num_classes=0
            )
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            return model.eval()(torch.stack([transform(image) for image in images])).numpy()
        model = transformers.AutoModel.from_pretrained(name)
        pixels = transformers.AutoImageProcessor.from_pretrained(name)(images=images, return_tensors="pt")
        output = getattr(model, "get_image_features", model)(**pixels)
        is_vit = model.config.model_type == "vit"
        return np.asarray(output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1))


def own_text_embeddings(source, texts, length):
    import torch
    import transformers

    name = source.removeprefix("hf://")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
    with torch.inference_mode():
        return transformers.AutoModel.from_pretrained(name).get_text_features(**tokens).pooler_output.numpy()
