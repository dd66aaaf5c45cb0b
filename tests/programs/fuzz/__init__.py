"""The fuzzer feeds altered input to everything in ax that parses."""
