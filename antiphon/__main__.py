from antiphon.cli.main import main

raise SystemExit(main())
