"""A plain hook for tests in this process."""


class AcceptsAtOnce:
    harness = "plain"

    async def submit(self, input, ctx):
        return True

    async def abort(self, ctx):
        return "idle"

    async def close(self):
        pass

    def busy(self):
        return False
