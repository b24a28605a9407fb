"""The one training loop, and what it saves. It knows a task only through `task.Task`."""
