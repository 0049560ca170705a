"""Three jobs that show state, files in `data_dir`, typed settings, progress and cancelling."""

import random
from typing import Literal

from pydantic import BaseModel, Field

from jobyard_sdk import BaseJob, Context, Result


class TakeOrders(BaseJob):
    class Settings(BaseModel):
        batch: int = Field(8, ge=1, le=1000, description="The most orders to take in one run")

    def run(self, ctx: Context) -> Result:
        # State is stored only when a run succeeds, so a failed run is redone from the same place.
        last = ctx.state.get("last_order", 1000)
        prices = [random.randint(5, 120) for _ in range(random.randint(1, ctx.settings.batch))]
        for number, price in enumerate(prices, start=last + 1):
            ctx.log.info("order %d comes to %d", number, price)
        ctx.state["last_order"] = last + len(prices)
        return Result.ok(
            f"took orders up to no. {ctx.state['last_order']}",
            value=len(prices),
            metrics={"orders": len(prices), "revenue": sum(prices)},
        )


class Summarise(BaseJob):
    class Settings(BaseModel):
        currency: Literal["EUR", "GBP", "USD"] = Field("USD", description="The currency of the totals")

    def run(self, ctx: Context) -> Result:
        # The day comes from `scheduled_for`, not the clock, so `jobyard run --for` can redo a past one.
        day = ctx.scheduled_for.date()
        revenue = random.Random(day.toordinal()).randint(20_000, 60_000)
        line = f"{day}: {revenue:,} {ctx.settings.currency}"
        path = ctx.data_dir / f"summary-{day}.txt"
        path.write_text(line + "\n", encoding="utf-8")
        ctx.log.info("wrote %s", path.name)
        return Result.ok(
            line, value={"day": day.isoformat(), "revenue": revenue}, metrics={"revenue": revenue}
        )


class Reindex(BaseJob):
    class Settings(BaseModel):
        pages: int = Field(20, ge=1, le=1000, description="How many pages to index; each takes half a second")

    def run(self, ctx: Context) -> Result:
        pages = ctx.settings.pages
        for page in range(1, pages + 1):
            ctx.sleep(0.5)
            if ctx.cancelled:
                return Result.warning(f"stopped before page {page} of {pages}")
            ctx.log.info("indexed page %d", page)
            ctx.progress(page / pages, f"page {page} of {pages}")
        return Result.ok("the index is up to date", metrics={"pages": pages})
