"""A pipeline that shows `for_each`, a join, files, a payload and a failure handler."""

import csv
import random
import tempfile
from pathlib import Path

from jobyard_sdk import BaseJob, Context, Result

REGIONS = ["north", "east", "south", "west"]


def attach_text(ctx: Context, name: str, lines: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        ctx.attach(path)


def read_sales(ctx: Context) -> list[tuple[str, int]]:
    lines = Path(ctx.upstream["fetch"].files["sales.csv"]).read_text("utf-8").splitlines()
    return [(region, int(amount)) for region, amount in csv.reader(lines)]


class Fetch(BaseJob):
    def run(self, ctx: Context) -> Result:
        day = ctx.scheduled_for.date()
        rng = random.Random(day.toordinal())
        sales = [f"{rng.choice(REGIONS)},{rng.randint(-20, 120)}" for _ in range(rng.randint(150, 250))]
        attach_text(ctx, "sales.csv", sales)
        return Result.ok(f"{len(sales)} sales on {day}", value=REGIONS)


class Total(BaseJob):
    def run(self, ctx: Context) -> Result:
        # It fails only at the first attempt, so that a rerun has something to repair.
        if ctx.payload == {"fail": ctx.item} and ctx.attempt == 1:
            return Result.critical(f"{ctx.item} failed, as the payload asked; a rerun will succeed")
        ctx.sleep(0.3)  # long enough to see in the console
        total = sum(amount for region, amount in read_sales(ctx) if region == ctx.item)
        return Result.ok(f"{ctx.item}: {total:,}", value={"region": ctx.item, "total": total})


class Refunds(BaseJob):
    def run(self, ctx: Context) -> Result:
        count = sum(amount < 0 for _, amount in read_sales(ctx))
        return Result.ok(f"{count} refunds", value=count)


class Report(BaseJob):
    def run(self, ctx: Context) -> Result:
        totals, refunds = ctx.upstream["total"].value, ctx.upstream["refunds"].value
        attach_text(
            ctx, "report.csv", ["region,total", *(f"{row['region']},{row['total']}" for row in totals)]
        )
        revenue = sum(row["total"] for row in totals)
        return Result.ok(f"{revenue:,} after {refunds} refunds", metrics={"revenue": revenue})


class Apologise(BaseJob):
    def run(self, ctx: Context) -> Result:
        ctx.log.info("the report ended as: %s", ctx.upstream["report"].message)
        return Result.ok(f"the report for {ctx.scheduled_for.date()} will be late")
