description: Proves in minutes that the whole path works, from building to the report.
size: debug
select: [name:fp32, name:bf16, name:resnet50-noio, name:llm-lora-single, name:llama]
