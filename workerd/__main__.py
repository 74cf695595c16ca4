from workerd.cli import main

raise SystemExit(main())
