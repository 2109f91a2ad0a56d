// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

/// @dev Calls a contract whose tokens move, as ERC-777 does, so that it can re-enter or refuse as it can with coin.
abstract contract TestToken {
    mapping(address account => uint256) public balanceOf;
    mapping(address owner => mapping(address spender => uint256)) public allowance;

    function mint(address account, uint256 amount) external {
        balanceOf[account] += amount;
    }

    function approve(address spender, uint256 amount) external returns (bool) {
        allowance[msg.sender][spender] = amount;
        return true;
    }

    function feeOn(uint256) public pure virtual returns (uint256) {
        return 0;
    }

    function _move(address from, address to, uint256 amount) internal {
        if (from != msg.sender) allowance[from][msg.sender] -= amount;
        balanceOf[from] -= amount;
        balanceOf[to] += amount - feeOn(amount);
        address other = from == msg.sender ? to : from;
        if (other.code.length == 0) return;
        (bool accepted,) = other.call("");
        require(accepted, "refused");
    }
}

/// @dev Keeps 1% of every transfer, rounded up.
contract FeeToken is TestToken {
    function feeOn(uint256 amount) public pure override returns (uint256) {
        return (amount + 99) / 100;
    }

    function transfer(address to, uint256 amount) external returns (bool) {
        _move(msg.sender, to, amount);
        return true;
    }

    function transferFrom(address from, address to, uint256 amount) external returns (bool) {
        _move(from, to, amount);
        return true;
    }
}

/// @dev Returns nothing from a transfer, as USDT does.
contract SilentToken is TestToken {
    function transfer(address to, uint256 amount) external {
        _move(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) external {
        _move(from, to, amount);
    }
}

/// @dev Once frozen, it moves nothing and says so by returning false.
contract FreezingToken is TestToken {
    bool private _frozen;

    function freeze() external {
        _frozen = true;
    }

    function transfer(address to, uint256 amount) external returns (bool) {
        if (!_frozen) _move(msg.sender, to, amount);
        return !_frozen;
    }

    function transferFrom(address from, address to, uint256 amount) external returns (bool) {
        if (!_frozen) _move(from, to, amount);
        return !_frozen;
    }
}
