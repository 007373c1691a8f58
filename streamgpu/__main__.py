from streamgpu.cli import main

main()
