# What `orch bench` steps without --model: a benchmark's name, and its size on an accelerator.
# This one is a Llama of 125M parameters, or less on a CPU.
model: llama-fsdp-tp
size: small
