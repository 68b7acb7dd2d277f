from vllm_patchkit.cli import main

main()
