import asyncio
import inspect
from unittest import TestCase

from feed import page, profiles, store

for function in (store.load, profiles.plan_of, page.banner):
    assert inspect.iscoroutinefunction(function), f"{function.__name__} is not async"
    assert len(inspect.signature(function).parameters) == 1, f"{function.__name__} still takes a callback"
for function in (store.load, profiles.plan_of):
    with TestCase().assertRaises(KeyError):
        asyncio.run(function("nobody"))
for user, want in {"user-17": "user-17 (pro)", "user-20": "user-20 (free)", "nobody": "guest"}.items():
    assert asyncio.run(page.banner(user)) == want, user
