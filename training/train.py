from qtorch.training.command import main

raise SystemExit(main())
