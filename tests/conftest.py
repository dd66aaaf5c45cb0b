from hypothesis import settings

settings.register_profile("ax", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("ax")
