"""Two jobs that show `async def run`, warnings with a code, and failures that are retried."""

import asyncio
import random

from pydantic import BaseModel, Field

from jobyard_sdk import BaseJob, Context, Result

TOO_WARM = 1


class ReadStations(BaseJob):
    class Settings(BaseModel):
        stations: list[str] = Field(min_length=1, description="The stations to read")
        warm: float = Field(27, description="Warn above this temperature, in °C")

    async def run(self, ctx: Context) -> Result:
        stations = ctx.settings.stations
        temperatures = await asyncio.gather(*(self.read(ctx, station) for station in stations))
        readings = dict(zip(stations, temperatures, strict=True))
        warmest = max(readings, key=readings.__getitem__)
        message = f"{warmest} is the warmest, at {readings[warmest]} °C"
        if readings[warmest] > ctx.settings.warm:
            # An alert goes out when the status or the code changes, not when the message does.
            return Result.warning(message, code=TOO_WARM, metrics=readings)
        return Result.ok(message, metrics=readings)

    async def read(self, ctx: Context, station: str) -> float:
        await asyncio.sleep(random.uniform(0.1, 0.8))
        temperature = round(random.gauss(20, 4), 1)
        ctx.log.info("%s reads %s °C", station, temperature)
        return temperature


class FetchForecast(BaseJob):
    class Settings(BaseModel):
        failure_rate: float = Field(0.25, ge=0, le=1, description="The share of attempts that fail")

    def run(self, ctx: Context) -> Result:
        ctx.log.info("asking for the forecast, attempt %d", ctx.attempt)
        if random.random() < ctx.settings.failure_rate:
            raise ConnectionError("the forecast service hung up (the demo does this on purpose)")
        rain = random.randrange(0, 101, 10)
        return Result.ok(f"{rain}% chance of rain", value=rain, metrics={"rain_percent": rain})
