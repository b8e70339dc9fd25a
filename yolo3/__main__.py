import sys

from yolo3.cli import main

sys.exit(main())
