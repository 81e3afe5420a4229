import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hpcbench.errors import did_you_mean
from hpcbench.inputs.strict import Count
from hpcbench.workloads.common.gpu_memory import SampleMib, training_mib
from hpcbench.workloads.common.model_names import is_surely_missing, likely_names
from hpcbench.workloads.common.options import ModelOptions, Optimizer, changed
from hpcbench.workloads.datasets.images import GeneratedImages, ImageFolder
from hpcbench.workloads.definition import Definition, Needs, Place, Reading

Library = Literal["torchvision", "timm"]


class _Known(NamedTuple):
    parameters: int
    # At 224 pixels.
    image: SampleMib


KNOWN = {
    "resnet50": _Known(25_557_032, SampleMib(43.5, 83.7)),
    "resnet152": _Known(60_192_808, SampleMib(86.7, 170.7)),
    "convnext_large": _Known(197_767_336, SampleMib(185.7, 334.7)),
    "regnet_y_128gf": _Known(644_812_894, SampleMib(335, 618.2)),
    "davit_large": _Known(196_811_752, SampleMib(193.8, 337.2)),
    "focalnet_base_lrf": _Known(88_749_768, SampleMib(155.5, 283)),
}


class ImageOptions(ModelOptions):
    model: str = "resnet50"
    # By default torchvision where it has the model, and otherwise timm.
    library: Library | None = None
    batch_size: Count = 64
    image_size: Count = 224
    optimizer: Optimizer = "sgd"
    channels_last: bool = True
    # "synthetic" stays on the device. "generated", or a folder, is JPEGs read through a DataLoader.
    data: str = "synthetic"
    generated_images: Count = 4096
    loader_workers: Annotated[int, Field(ge=0)] = 8
    # A small member of the model's family, for those in KNOWN.
    miniature: bool = False

    @property
    def suits_a_graph(self) -> bool:
        return self.model == "resnet50" and self.data == "synthetic" and not self.compile

    @model_validator(mode="after")
    def _graph_has_no_loader(self) -> Self:
        if self.graph is True and self.data != "synthetic":
            raise ValueError("a graph would replay one batch, and read no files. Set `graph: false`")
        return self

    @model_validator(mode="after")
    def _model_exists(self) -> Self:
        if self.model in KNOWN and self.library is None:
            return self
        libraries = [self.library] if self.library else ["torchvision", "timm"]
        # A timm name may end in the tag of its weights.
        if is_surely_missing(self.model.partition(".")[0], *libraries):
            hint = did_you_mean(self.model, frozenset().union(*map(likely_names, libraries)))
            raise ValueError(f'"{self.model}" is not a model of {" or ".join(libraries)}. {hint}')
        return self


def _tiny(options: ImageOptions) -> ImageOptions:
    # These families have windows or strides that a small image does not fill.
    fixed = re.search("inception|maxv|maxx|coat|swin|halo|nest_|gcvit|levit|volo", options.model)
    return changed(
        options,
        batch_size=min(options.batch_size, 2),
        image_size=options.image_size if fixed else min(options.image_size, 64),
        miniature=options.model in KNOWN,
        generated_images=min(options.generated_images, 16),
        loader_workers=min(options.loader_workers, 1),
    )


def _needs(options: ImageOptions, place: Place) -> Needs:
    gpu_memory = None
    if (known := KNOWN.get(options.model)) and not options.miniature:
        image = known.image.times((options.image_size / 224) ** 2)
        gpu_memory = training_mib(options, place, known.parameters, image, options.optimizer)
    workers = 0 if options.data == "synthetic" else options.loader_workers
    return Needs(cpus=2 + workers, memory_mib=10240 + 1024 * workers, gpu_memory_mib=gpu_memory)


def _data(options: ImageOptions, place: Place) -> ImageFolder | None:
    if options.data == "synthetic":
        return None
    if options.data == "generated":
        return GeneratedImages(place.data_dir, options.generated_images)
    return ImageFolder.of_user(options.data, place)


definition = Definition(
    options=ImageOptions,
    unit="images/s",
    build="hpcbench.workloads.builtin.image_classifier.step:build",
    summary="Trains an image classifier from torchvision or timm.",
    tiny=_tiny,
    needs=_needs,
    data=_data,
    parameters=lambda o: KNOWN[o.model].parameters if o.model in KNOWN and not o.miniature else None,
    readings=(Reading("data_wait_pct", "waiting for data", "%", worse="higher"),),
)
