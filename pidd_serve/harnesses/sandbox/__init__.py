"""The sandbox that children run in. `docs/security.md` says what it stops, and `sandbox.Sandbox` is the way in."""
