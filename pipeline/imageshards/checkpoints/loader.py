"""Fetching and decoding a row's image, as far as earlier work does not make that needless."""

from dataclasses import dataclass

from imageshards import storage
from imageshards.checkpoints.moved import MovedImages
from imageshards.checkpoints.pieces import Recipes
from imageshards.environment.workers import Allowance, Lane
from imageshards.images.pictures import FilePicture
from imageshards.inputs.fetching import FetchedImage, find_picture
from imageshards.item import Checkpoint, FailedDownload, Item, Piece, quickly
from imageshards.rows import Unusable

_BYTES_TO_DECODE_A_PIXEL = 8


@dataclass(frozen=True)
class Loader:
    run_id: str
    recipes: Recipes
    web: storage.WebRules = storage.DEFAULT_WEB_RULES
    max_failure_ratio: float = 0

    def lane_of(self, item: Item, storage_lane: Lane) -> Lane | None:
        """What fetching its image waits for. None if there is no waiting to hide."""
        if item.data is not None or item.row.stream:
            return None
        host = storage.host_of(item.row.location)
        if host:
            return Lane(host, self.web.connections)
        return storage_lane if storage.concurrency(item.row.location) > 1 else None

    def fetch(self, item: Item, allowance: Allowance) -> FetchedImage | Item:
        """An item if that is all there is to do."""
        row, names = item.row, self.recipes.names
        if item.data is not None:
            return FetchedImage("", FilePicture(item.data))
        # The last is the newest: work of runs that did not finish comes after the data set's.
        whole = [c for c in item.checkpoints if tuple([piece.recipe for piece in c.pieces]) == names]
        if item.checkpoints and storage.host_of(row.location):
            if whole and whole[-1].rank is None:
                return item.with_(checkpoint=whole[-1])
            for failure in filter(None, [c.failure for c in item.checkpoints]):
                # A higher ratio says that the user accepts these rejections. Otherwise they are tried again.
                same_rules = (failure.allow_private_hosts, failure.timeout) == self._web_settings()
                if failure.max_failure_ratio < self.max_failure_ratio and same_rules:
                    return item.rejected(failure.reason, failure.detail)
        found = find_picture(
            row, self.run_id, whole[-1].version if whole else None, allowance.for_file, self.web
        )
        if found.picture:
            return found
        same = [checkpoint for checkpoint in whole if checkpoint.version == found.version]
        return item.with_(checkpoint=next((c for c in same if c.rank == item.rank), same[0]))

    def decode(self, item: Item, found: FetchedImage, moved: MovedImages, allowance: Allowance) -> Item:
        picture, recipes = found.picture, self.recipes
        assert picture
        digest = picture.digest()
        same = (c for c in item.checkpoints if c.digest == digest or c.version == found.version)
        have: dict[str, Piece] = {}
        for piece in (*(piece for c in same for piece in c.pieces), *moved.pieces_of(digest)):
            have.setdefault(piece.recipe, piece)
        pixels = image = None
        allowance.for_pixels(picture.pixel_count * _BYTES_TO_DECODE_A_PIXEL)
        if recipes.model_input and recipes.embedding not in have:
            pixels = picture.model_input(recipes.model_input)
        if recipes.image_spec and recipes.image not in have:
            image = picture.stored(recipes.image_spec)
            allowance.kept = len(image.data)
        reused = tuple([have[name] for name in recipes.names if name in have])
        checkpoint = quickly(
            Checkpoint,
            location=item.row.location,
            version=found.version,
            digest=digest,
            pieces=reused,
            source_size=picture.source_size(),
        )
        return item.with_(checkpoint=checkpoint, pixels=pixels, image=image)

    def load(
        self, item: Item, moved: MovedImages, allowance: Allowance, found: FetchedImage | None = None
    ) -> Item:
        fetched: FetchedImage | Item | None = found
        try:
            fetched = fetched or self.fetch(item, allowance)
            return fetched if isinstance(fetched, Item) else self.decode(item, fetched, moved, allowance)
        except Unusable as problem:
            item = item.rejected(problem.reason, problem.detail)
            if not storage.host_of(item.row.location):
                version = fetched.version if isinstance(fetched, FetchedImage) else problem.version
                return item.with_(checkpoint=Checkpoint(item.row.location, version, "", ()))
            failure = FailedDownload(
                problem.reason, problem.detail, self.max_failure_ratio, *self._web_settings()
            )
            return item.with_(checkpoint=Checkpoint(item.row.location, "", "", (), failure=failure))

    def _web_settings(self) -> tuple[bool, float]:
        return self.web.allow_private_hosts, self.web.timeout
