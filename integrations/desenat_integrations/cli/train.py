"""`desenat train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from desenat_integrations._support.text import printable
from desenat_integrations.cli._pairs import parse_pairs
from desenat_integrations.cli._reading import reading_flags


@reading_flags()
def train(
    out: Annotated[Path, Option(help="The run's folder. The same command continues it.")],
    data: Annotated[str | None, Option(help="The dataset.", metavar="PATH")] = None,
    task: Annotated[
        str | None, Option(help="classes (the default), or parts, which has defaults of its own.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="A backbone, or package.module:factory. [default: pointnet2_tiny, or edgemax_s for parts]"
        ),
    ] = None,
    init: Annotated[
        str | None,
        Option(help="Fine-tune this run, or pretrained:NAME, and by default its model.", metavar="RUN"),
    ] = None,
    method: Annotated[
        str | None, Option(help="standard, desenat_sd, wolfmix, ... [default: desenat_sd]")
    ] = None,
    epochs: Annotated[int | None, Option(help="[default: 10]")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings. Flags override it.")] = None,
    preset: Annotated[
        str | None, Option(help="A recipe: quick (the default), strong, paper or paper_apes.")
    ] = None,
    option: Annotated[
        list[str] | None,
        Option("--option", "-o", metavar="KEY=VALUE", help="One of the method's options, such as alpha=0.5."),
    ] = None,
    model_option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A keyword argument for the model's factory.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(help="A finished run on the same shapes, to take Shapley scores from.")
    ] = None,
    split: Annotated[
        str | None, Option(help="train, trainval, or fit to hold out val and score it after each epoch.")
    ] = None,
    subset: Annotated[int | None, Option(help="Train on this many shapes, taken evenly by class.")] = None,
    num_points: Annotated[int | None, Option(help="Points a cloud. [default: 1024; 2048 for parts]")] = None,
    train_points: Annotated[
        int | None, Option(help="Give each step only so many random points of a cloud.")
    ] = None,
    normalize: Annotated[bool | None, Option(help="Centre and scale clouds to the unit ball.")] = None,
    z_up: Annotated[bool | None, Option(help="The files are z up: rotate them to y up.")] = None,
    xyz_only: Annotated[bool | None, Option(help="Drop the channels after xyz.")] = None,
    augment: Annotated[str | None, Option(help="none (the default), or scale_shift.")] = None,
    batch_size: Annotated[int | None, Option(help="Clouds a step, over all processes.")] = None,
    optimizer: Annotated[str | None, Option(help="adamw (the default), or muon.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    weight_decay: float | None = None,
    schedule: Annotated[str | None, Option(help="one_cycle, cosine or linear.")] = None,
    clip: Annotated[float | None, Option(help="The largest gradient norm; 0 clips nothing.")] = None,
    label_smoothing: float | None = None,
    precision: Annotated[str | None, Option(help="fp32, or mixed: bf16 or fp16.")] = None,
    tf32: Annotated[bool | None, Option(help="Allow TF32 products on CUDA. [default: tf32]")] = None,
    compile: Annotated[bool | None, Option(help="Run each step under torch.compile.")] = None,
    cuda_graph: Annotated[bool | None, Option(help="Replay each step from a CUDA graph.")] = None,
    cpu: Annotated[bool, Option("--cpu", help="Use the CPU even where there is a GPU.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log to RUN/tensorboard.")] = False,
    stream: Annotated[
        bool | None, Option(help="Read batches from disk, for data that does not fit in memory.")
    ] = None,
    cache: Annotated[
        str | None, Option(help="The folder for the files that --stream reads.", metavar="PATH")
    ] = None,
    workers: Annotated[
        int | None, Option(help="Processes that read ahead for --stream. [default: 0 on a CPU, 2 on a GPU]")
    ] = None,
    **reading: Any,
) -> None:
    """Train a model: every stage that the method needs, skipping those that are finished."""
    from desenat_integrations import training
    from desenat_integrations.runs.ranks import launch
    from desenat_integrations.training.recipes import read_toml, resolve_settings

    flags = {
        "data": data,
        "task": task,
        "model": model,
        "init": init,
        "method": method,
        "epochs": epochs,
        "seed": seed,
        "preset": preset,
        "options": parse_pairs("--option", option),
        "model_options": parse_pairs("--model-option", model_option),
        "split": split,
        "subset": subset,
        "num_points": num_points,
        "train_points": train_points,
        "normalize": normalize,
        "z_up": z_up,
        "xyz_only": xyz_only,
        "augment": augment,
        "batch_size": batch_size,
        "optimizer": optimizer,
        "lr": lr,
        "weight_decay": weight_decay,
        "schedule": schedule,
        "clip": clip,
        "label_smoothing": label_smoothing,
        "precision": precision,
        "tf32": tf32,
        "compile": compile,
        "cuda_graph": cuda_graph,
        "stream": stream,
        "cache": cache,
        "workers": workers,
        **reading,
    }
    settings = resolve_settings(
        read_toml(config) if config else {},
        {key: value for key, value in flags.items() if value is not None},
        out=out,
    )
    with launch(cpu=cpu) as ranks:
        training.train(settings, out, baseline=baseline, cpu=cpu, tensorboard=tensorboard, progress=True)
        if ranks.is_main_process:
            typer.echo(f"{printable(out)} is trained; `desenat evaluate` measures it.")
