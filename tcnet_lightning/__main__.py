import sys

from tcnet_lightning.cli import main

if __name__ == "__main__":
    sys.exit(main())
