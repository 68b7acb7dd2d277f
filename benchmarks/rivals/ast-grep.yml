id: oneshot
language: python
rule:
  kind: keyword_argument
  regex: ^group=group$
  inside: {stopBy: end, pattern: flashinfer_comm.create_allreduce_fusion_workspace($$$)}
  not: {precedes: {stopBy: end, regex: ^force_oneshot_support}}
fix: |-
  group=group,
  force_oneshot_support=backend == "mnnvl"
---
id: contiguous
language: python
rule:
  pattern: prefill_topk = topk[$$$INDEX]
fix: prefill_topk = topk[$$$INDEX].contiguous()
